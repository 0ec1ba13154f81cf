"""Watching a policy: in a window, or as a GIF or MP4."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from marl_ray.support.errors import InputError

FRAMES_PER_SECOND = 10
MAX_GIF_FRAMES = 3000  # a GIF is held in memory until it is written
MAX_SIDE = 720
Viewer = Callable[[np.ndarray], None]


def check_video(file: Path) -> None:
    if file.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"--video writes a .gif or an .mp4, but {file} is neither.")
    if file.is_dir():
        raise InputError(f"--video needs a file, but {file} is a folder.")


@contextmanager
def recorder(file: Path) -> Iterator[Viewer]:
    """The file appears, whole, when the block ends without an error."""
    import imageio.v2 as imageio
    from PIL import Image, ImageOps

    gif, sizes = file.suffix.lower() == ".gif", list[tuple[int, int]]()
    options = (
        {"duration": 1000 / FRAMES_PER_SECOND, "loop": 0} if gif else {"fps": FRAMES_PER_SECOND, "macro_block_size": 2}
    )
    draft = file.absolute().with_name(f".unfinished-{os.getpid()}{file.suffix.lower()}")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        with imageio.get_writer(draft, **options) as writer:

            def record(picture: np.ndarray) -> None:
                image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
                shrink = min(1, MAX_SIDE / max(image.size))
                width, height = (max(2, round(side * shrink / 2) * 2) for side in image.size)
                sizes.append(sizes[0] if sizes else (width, height))
                if gif and len(sizes) > MAX_GIF_FRAMES:
                    raise InputError(
                        f"a GIF holds at most {MAX_GIF_FRAMES:,} frames. Use an .mp4, or fewer --episodes."
                    )
                writer.append_data(np.asarray(ImageOps.fit(image, sizes[0])))

            yield record
        draft.replace(file)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def window(title: str) -> Iterator[Viewer]:
    """Closing the window ends the command, as Ctrl-C does."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    pygame.display.init()
    if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
        raise InputError("--show needs a screen, and there is none here. Use --video FILE.gif instead.")
    pygame.display.set_caption(title)
    clock = pygame.time.Clock()

    def show(picture: np.ndarray) -> None:
        surface = pygame.surfarray.make_surface(picture[..., :3].swapaxes(0, 1))
        screen = pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())
        screen.blit(surface, (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        clock.tick(FRAMES_PER_SECOND)

    try:
        yield show
    finally:
        pygame.display.quit()

"""What a run shows: start-up lines, notices, and progress that is live on a terminal and plain lines elsewhere."""

import shlex
import time
from collections.abc import Mapping

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from marl_ray.launch.plan import Plan
from marl_ray.monitoring.bottleneck import bottleneck
from marl_ray.monitoring.introduction import Placement, introduction
from marl_ray.support.terminal import greedy, number, printable, silence
from marl_ray.support.user_code import SCRIPT
from marl_ray.support.values import Section, Values

PLAIN_SECONDS = 5.0


class _Console(Console):
    """If the terminal or the pipe is closed, the run goes on without it."""

    def _check_buffer(self) -> None:
        try:
            super()._check_buffer()
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        self.quiet = True
        silence(self.file)


class _Cell:
    """Live progress in a notebook: one output, which is replaced. Rich's own needs a widget extension."""

    def __init__(self, first: Text) -> None:
        from IPython.display import display

        self._handle = display(first, display_id=True)

    def update(self, shown: RenderableType, refresh: bool) -> None:
        self._handle.update(Padding(shown, 0))

    def stop(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


class Display:
    def __init__(self, quiet: bool) -> None:
        self._notebook = Console().is_jupyter
        plain: Values = {"force_jupyter": False, "force_terminal": False} if self._notebook else {}
        self._console = _Console(quiet=quiet, markup=False, highlight=False, emoji=False, **plain)
        self._live: Live | _Cell | None = None
        self._dashboard: str | None = None
        self._printed_at = float("-inf")
        self._next_shown: float | None = None
        self._over = False  # whether training is

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def starting(self, text: str) -> None:
        self._show(text, "", 3 * PLAIN_SECONDS)

    def waiting(self, text: str) -> None:
        """Show what the run waits for, now that training is over."""
        if not self._over:
            self._over, self._next_shown = True, None
        self._show(text, ". Ctrl-C skips this.", PLAIN_SECONDS)

    def _show(self, text: str, hint: str, seconds: float) -> None:
        """Plain lines begin only if the wait takes a while."""
        now = time.monotonic()
        if self._next_shown is None:
            self._next_shown = now if self._live else now + seconds / 2
        if now < self._next_shown:
            return
        self._next_shown = now + (0.25 if self._live else seconds)
        if self._live:
            self._live.update(Text(text + hint), refresh=True)
        else:
            self.say(text)

    def introduce(self, plan: Plan, location: str, placement: Placement) -> None:
        self._plan, self._config, self._dashboard = plan, plan.config, placement.dashboard
        for name, text in introduction(plan, location, placement):
            self.say(f"{name:<10} {text}")
        for note in plan.spec.notes:
            self.say(f"note: {note}")
        if self._notebook and not self._console.quiet:
            self._live = _Cell(Text("starting..."))
        elif self._console.is_interactive and not self._console.quiet:
            self._live = Live(Text("starting..."), console=self._console, auto_refresh=False, transient=True)
            self._live.start(refresh=True)

    def update(self, line: Section, elapsed: float, evaluation: Mapping[str, float]) -> None:
        if self._over:
            return
        limit, advice = bottleneck(line, self._plan)
        verdict = f"limited by the {limit}" if elapsed else "starting"
        cells = {
            "time": f"{line['seconds']:,.0f} s",
            "steps": f"{line['env_steps']:,}",
            # They differ by enough to matter only where a batch takes long.
            **({} if "policy_lag_max" in line or not elapsed else {"collected": f"{line['collected_steps']:,}"}),
            **({"stage": str(line["stage"])} if "stage" in line else {}),
            "steps/s": f"{line['steps_per_second']:,.0f}",
            **self._plan.scoring.cells(line, evaluation),
            "lag": number(line.get("policy_lag")),
            "workers": str(line["workers"]),
        }
        if self._live:
            table = Table(box=None, pad_edge=False, header_style="dim")
            for name in cells:
                table.add_column(name, justify="right", min_width=7)
            table.add_row(*cells.values(), style="bold")
            spent = {"steps": line["env_steps"], "seconds": elapsed, "episodes": line["episodes"]}
            done = max(value / (getattr(self._config, name) or 1e30) for name, value in spent.items())
            collectors = "workers" if self._config.has_workers else "envs"
            busy = f"busy: learner {line['learner_busy']:.0%}, {collectors} {line['worker_busy']:.0%}"
            notes = [busy, f"{verdict}: {advice}"] if elapsed else ["starting the learner and the workers..."]
            notes += [f"dashboard: {self._dashboard}"] * bool(self._dashboard)
            shown = Group("", table, ProgressBar(1.0, done, width=72), "", Text("\n".join(notes), style="dim"))
            self._live.update(shown, refresh=True)
        elif elapsed - self._printed_at >= max(PLAIN_SECONDS, elapsed / 60):
            self._printed_at = elapsed
            self.say("  ".join(f"{name} {value}" for name, value in cells.items()) + f"  {verdict}")

    def conclude(self, summary: Section) -> None:
        self.close()
        last = greedy(summary["evaluation_score"], summary["evaluation_env_steps"], summary["env_steps"])
        scores, *more = self._plan.scoring.conclusion(summary, last)
        self.say(
            f"{summary['status']}: {summary['env_steps']:,} steps in {summary['seconds']:,.0f} s "
            f"({summary['steps_per_second']:,.0f} steps/s), {scores}, best {number(summary['best_evaluation_score'])}"
        )
        for line in more:
            self.say(line)
        if left := summary.get("stages_left"):
            self.say(f"these are scores of stage {summary['stage']}. The curriculum has {left} more to go.")
        if summary["env_steps"]:
            self.say(f"speed was limited by the {summary['bottleneck']}: {summary['advice']}")
        for role, shares in summary.get("profile", {}).items():
            ranked = sorted(shares.items(), key=lambda item: -item[1])
            self.say(f"{role + ' time':<13} " + ", ".join(f"{name} {share:.0%}" for name, share in ranked))
        folder = shlex.quote(summary["run_dir"])
        config = self._config
        if any(name.startswith(SCRIPT) for name in (config.env, *config.algorithms.values(), config.models.code or "")):
            again = "To go on, train again with resume=True and that run_dir."
            self.say(
                f"the run is in {folder}. {again if summary['status'] == 'interrupted' else 'load_policy plays it.'}"
            )
        elif summary["status"] == "interrupted":
            self.say(f"{'saved. ' * bool(summary['env_steps'])}To go on: marl-ray train --resume --run-dir {folder}")
        else:
            self.say(
                f"next: marl-ray evaluate {folder}"
                + (f" --model {shlex.quote(custom)}" if (custom := self._config.models.code) else "")
            )

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

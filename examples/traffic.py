"""Traffic signals in SUMO, on RESCO's networks, with the controllers to beat.

    pip install sumo-rl eclipse-sumo libsumo
    marl-ray train --env examples/traffic.py:Traffic --steps 100_000 --name traffic
    marl-ray evaluate traffic --episodes 10 --baseline examples/traffic.py:MaxPressure

Each junction pays for the vehicles that queue at it. `delay` is what RESCO reports: the seconds that a trip loses.
With only a budget, at about 100 steps a second on one core, and beside max pressure in the same episodes:

    network       steps     seed   delay   max pressure   episodes
    cologne8      100,000   0      18.0    25.2           6
    cologne8      50,000    1      17.9    25.2           6
    cologne8      50,000    2      18.2    25.2           6
    ingolstadt7   30,000    0      25.8    32.4           4
"""

import os
from pathlib import Path

import numpy as np
import sumo
import sumolib
from pettingzoo import ParallelEnv

os.environ.setdefault("SUMO_HOME", sumo.SUMO_HOME)
os.environ["LIBSUMO_AS_TRACI"] = "1"  # much quicker, with one simulation in a process. A run finds that out.
import sumo_rl

BEGINS = {"cologne1": 25_200, "cologne3": 25_200, "cologne8": 25_200, "ingolstadt1": 57_600, "ingolstadt7": 57_600}
STUB, CAR = 11, 7.5  # metres. A lane that is shorter than the first cannot show its queue.


def approach(lane):
    """It, and if it is a stub, the lanes that lead to it."""
    behind = lane.getIncoming() if lane.getLength() < STUB else []
    return {lane.getID(): lane.getLength()} | {name: size for it in behind for name, size in approach(it).items()}


class Traffic(ParallelEnv):
    """One hour, in steps of 10 s with 3 s of yellow, as in RESCO's paper."""

    metadata = {"name": "traffic"}  # noqa: RUF012
    max_cycles = 360

    def __init__(self, network="cologne8"):
        files = Path(sumo_rl.__file__).parent / "nets" / "RESCO" / network / network
        self.simulator = sumo_rl.SumoEnvironment(
            f"{files}.net.xml",
            f"{files}.rou.xml",
            begin_time=BEGINS[network],
            num_seconds=3600,
            delta_time=10,
            yellow_time=3,
            reward_fn="queue",
            add_system_info=False,
            add_per_agent_info=False,
            sumo_warnings=False,
            additional_sumo_cmd="--no-step-log --device.tripinfo.probability 1",
        )
        self.possible_agents = list(self.simulator.ts_ids)
        net = sumolib.net.readNet(f"{files}.net.xml")
        lanes = (link[0] for light in net.getTrafficLights() for link in light.getConnections())
        self.stubs = {lane.getID(): approach(lane) for lane in lanes if lane.getLength() < STUB}

    def observation_space(self, agent):
        return self.simulator.observation_spaces(agent)

    def action_space(self, agent):
        return self.simulator.action_spaces(agent)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return self.simulator.reset(seed=seed), {}

    def step(self, actions):
        observations, rewards, done, _ = self.simulator.step(actions)
        for junction, signal in self.simulator.traffic_signals.items():
            self.see_past_stubs(junction, signal.lanes, observations, rewards)
        over, everyone = done["__all__"], self.possible_agents
        self.agents = [] if over else everyone
        infos = {everyone[0]: {"metrics": {"delay": self.delay()}}} if over else {}
        return observations, rewards, dict.fromkeys(everyone, False), dict.fromkeys(everyone, over), infos

    def see_past_stubs(self, junction, lanes, observations, rewards):
        """An observation ends with the share of each lane that queues."""
        stubs = [lane for lane in lanes if lane in self.stubs]
        for lane, queue in self.queues(stubs).items():
            observations[junction][lanes.index(lane) - len(lanes)] = min(
                1, queue * CAR / sum(self.stubs[lane].values())
            )
        behind = {it for lane in stubs for it in self.stubs[lane]} - set(lanes)
        rewards[junction] -= sum(map(self.simulator.sumo.lane.getLastStepHaltingNumber, behind))

    def delay(self):
        """Over the trips that have ended, and those that are under way or wait to begin."""
        simulation, vehicle = self.simulator.sumo.simulation, self.simulator.sumo.vehicle
        ended, lost, late = (
            float(simulation.getParameter("", f"device.tripinfo.{it}")) for it in ("count", "timeLoss", "departDelay")
        )
        others = [vehicle.getTimeLoss(it) + vehicle.getDepartDelay(it) for it in vehicle.getIDList()]
        others += [vehicle.getDepartDelay(it) for it in simulation.getPendingVehicles()]
        return (ended * (lost + late) + sum(others)) / (ended + len(others))

    def movements(self, junction):
        """For each of its green phases, the pairs of lanes that it joins."""
        links = self.simulator.sumo.trafficlight.getControlledLinks(junction)
        return [
            {link[0][:2] for link, light in zip(links, phase.state, strict=False) if link and light in "Gg"}
            for phase in self.simulator.traffic_signals[junction].green_phases
        ]

    def queues(self, lanes):
        halting = self.simulator.sumo.lane.getLastStepHaltingNumber
        return {lane: sum(map(halting, self.stubs.get(lane, [lane]))) for lane in lanes}

    def close(self):
        self.simulator.close()


class MaxPressure:
    """Gives green to the phase whose queues are longest, less those that they would join (Varaiya 2013)."""

    def __init__(self, env):
        self.env, self.phases = env, {junction: env.movements(junction) for junction in env.possible_agents}
        self.lanes = {lane for phases in self.phases.values() for pairs in phases for pair in pairs for lane in pair}

    def act(self, observations, infos):
        queue = self.env.queues(self.lanes)
        return {
            junction: int(np.argmax([sum(queue[a] - queue[b] for a, b in pairs) for pairs in self.phases[junction]]))
            for junction in observations
        }

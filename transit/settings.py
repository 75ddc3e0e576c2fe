"""The thresholds that an operator may change. Each has its unit in its name."""

from dataclasses import dataclass, field

from .errors import ConfigError


@dataclass(frozen=True)
class TrackingSettings:
    run_timeout_s: float = 1500  # longer than two missed polls of a ten-minute feed
    stale_s: float = 600  # a ping whose `time` is this far behind its `received` is rejected
    max_speed_mps: float = 35
    corridor_m: float = 75  # a bus further than this from its path is off the route
    terminal_m: float = 150  # buses lay over within this distance of a terminal, and a journey must progress beyond it
    layover_s: float = 90  # standing this long at a terminal is a layover
    observed_s: float = 15  # pings this close together resolve a dwell


@dataclass(frozen=True)
class HeadwaySettings:
    bunched_share: float = 0.25  # of the nominal headway
    gapped_share: float = 1.5
    memory_s: float = 3600  # decay time of the recent mean that substitutes for a timetable
    longest_s: float = 7200  # a longer interval is a break in service, not a headway
    outage_s: float = 600  # no headway spans a longer period without pings from the route

    def __post_init__(self) -> None:
        if not 0 < self.bunched_share < 1 < self.gapped_share:
            raise ConfigError(
                f"headways.bunched_share is {self.bunched_share:g} and gapped_share is {self.gapped_share:g}; "
                "bunched_share must be under 1 and positive, as in 0.25, and gapped_share over 1"
            )


@dataclass(frozen=True)
class ControlSettings:
    express_load: float = 45  # riders
    express_gap_share: float = 0.375  # of the nominal headway: 15 of the paper's 40 units
    normal_gap_share: float = 0.75  # 30 of 40
    look_ahead_stops: int = 3
    typical_load: float = 30  # riders on a bus that runs at the nominal headway, if the feed has no loads
    silent_s: float = 120  # advice is withdrawn from a bus with no ping for this long, and for two polls
    frozen_s: float = 300  # and from one that has not moved for this long
    advice_s: float = 300  # advice expires after this unless it is renewed
    stale_s: float = 90  # no guarded advice is based on an older position, or on a slower feed
    max_headway_s: float = 1200  # nor is any given at longer headways, where riders follow the timetable
    hold_stops: tuple[str, ...] = ()  # ids of the stops at which a bus may hold; by default, all
    min_hold_s: float = 15
    max_hold_s: float = 90
    notice_s: float = 15  # the minimum time before a stop in which hold advice can reach the driver
    express_stops: int = 4  # skipped by one guarded EXPRESS
    rest_s: float = 120  # the minimum time between a bus's EXPRESS and its other advice
    full_load: float = 60  # a follower with this many riders has no capacity for those at skipped stops
    ride_stops: float = 7  # the mean ride length, which converts loads to boardings
    reach_stops: float = 30  # the distance in stops over which the benefit of a hold decays


@dataclass(frozen=True)
class EngineSettings:
    policy: str = "balanced"
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    headways: HeadwaySettings = field(default_factory=HeadwaySettings)
    control: ControlSettings = field(default_factory=ControlSettings)

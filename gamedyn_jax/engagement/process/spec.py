"""The choices that define an engagement model."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice, check_number

_RANGES = {
    "hidden": (0, 1024),
    "slots": (1, 64),
    "knots": (0, 64),
    "components": (1, 16),
    "levels": (0, 32),
}


@dataclass(frozen=True)
class Spec:
    """The architecture of an engagement model. `Spec.paper()` switches the additions off.

    Attributes:
        hidden: Width of the recurrent state.
        slots: Attention slots per behaviour, each with its own decay rate.
        components: Log-normal components in a duration or an amount.
        cell: The recurrent cell: a GRU (EC.2 to EC.4) or a plain RNN (EC.1).
        attention: One attention per behaviour, one shared by all, or none.
        link: What turns the timing logit into an intensity.
        dead_time: No activity starts during a session.
        rhythm: Daily and weekly cycles, for the population and for each player.
        knots: Segments of a curve that shapes the intensity over the time since the last activity.
        fading: Past that curve the intensity falls as a power of the silence.
        summaries: Heads also see decayed activity counts, mean marks and tenure.
        chained_marks: Each mark of an activity depends on the marks before it.
        separate_calendar: Outside events act through attention slots of their own and leave the
            recurrent state as it was, so that a busy calendar cannot stand in for a clock.
        levels: Hidden activity levels, which decide how many activities each day holds; the
            network then places them in the day. With 0 the network decides that too, and its
            simulations drift.
        player_effects: "shrunk" by a fitted prior and inferred for new players, or "free", with
            the median for new players (Appendix G).
    """

    hidden: int = 32
    slots: int = 4
    components: int = 4
    cell: Literal["gru", "rnn"] = "gru"
    attention: Literal["separate", "shared", "none"] = "separate"
    link: Literal["exp", "softplus"] = "exp"
    dead_time: bool = True
    rhythm: bool = True
    knots: int = 16
    fading: bool = True
    summaries: bool = True
    chained_marks: bool = True
    separate_calendar: bool = True
    levels: int = 12
    player_effects: Literal["shrunk", "free"] = "shrunk"

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(type(self)).items():
            value = getattr(self, name)
            if name in _RANGES:
                value = check_number(name, value, *_RANGES[name], whole=True)
                object.__setattr__(self, name, value)
            else:
                choices = get_args(kind) if get_origin(kind) is Literal else (True, False)
                check_choice(name, value, choices)
        if not self.hidden and (self.summaries or self.attention != "none"):
            raise InputError("Spec(hidden=0) has no state: give 1 or more, or `Spec.memoryless()`.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The model of Yin, Feng and Liu (2025). It takes the same keywords as `Spec`."""
        published: dict[str, Any] = {
            "slots": 6,
            "link": "softplus",
            "dead_time": False,
            "rhythm": False,
            "knots": 0,
            "fading": False,
            "summaries": False,
            "chained_marks": False,
            "separate_calendar": False,
            "levels": 0,
            "player_effects": "free",
        }
        return cls(**(published | changes))

    @classmethod
    def memoryless(cls, **changes: Any) -> Self:
        """A model that learns nothing from a player's history, so that effects carry it all.

        It forecasts badly, but a shift of its effects is a total effect, as an A/B test needs.
        """
        plain: dict[str, Any] = {"hidden": 0, "attention": "none", "summaries": False, "knots": 0}
        plain |= {"fading": False, "rhythm": False, "levels": 0}
        return cls(**(plain | changes))

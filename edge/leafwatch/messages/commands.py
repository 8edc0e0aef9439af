"""The commands that a station accepts on its `command` topic."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, TypeAdapter, model_validator

from leafwatch.messages.events import Message

MAX_COMMAND_BYTES = 10_000
MAX_REPLAY_EVENTS = 10_000

Identifier = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]
Index = Annotated[int, Field(ge=0, le=1_000_000)]


class TriggerCommand(Message):
    type: Literal["trigger"]
    id: Identifier
    rack: Identifier | None = None
    level: Index | None = None
    slot: Index | Identifier | None = None


class PatrolCommand(Message):
    type: Literal["patrol"]
    action: Literal["start", "end"]
    id: Identifier | None = None


class HarvestCommand(Message):
    # A misspelled key must be an error: ignoring it would delete the history of more slots than intended.
    model_config = ConfigDict(extra="forbid")

    type: Literal["harvest"]
    zone: Identifier | None = None
    rack: Identifier | None = None
    level: Index | None = None
    tray: Index | None = None
    slot: Index | None = None

    @model_validator(mode="after")
    def _validate_single_target(self) -> Self:
        targets = [target for target in (self.zone, self.rack, self.tray) if target is not None]
        if len(targets) != 1:
            raise ValueError(f"expected exactly one of zone, rack and tray, got {len(targets)}")
        return self


class ReplayCommand(Message):
    # A misspelled `stream` must be an error: ignoring it would replay the current stream.
    model_config = ConfigDict(extra="forbid")

    type: Literal["replay"]
    from_seq: int = Field(ge=1, le=2**53)
    to_seq: int = Field(ge=1, le=2**53)
    stream: Identifier | None = None

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        event_count = self.to_seq - self.from_seq + 1
        if event_count < 1:
            raise ValueError(f"from_seq ({self.from_seq}) must not exceed to_seq ({self.to_seq})")
        if event_count > MAX_REPLAY_EVENTS:
            raise ValueError(f"from_seq to to_seq spans {event_count} events; the maximum is {MAX_REPLAY_EVENTS}")
        return self


Command = Annotated[TriggerCommand | PatrolCommand | HarvestCommand | ReplayCommand, Field(discriminator="type")]
COMMAND_ADAPTER: TypeAdapter[Command] = TypeAdapter(Command, config=ConfigDict(defer_build=True))

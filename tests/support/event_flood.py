"""`leafwatch` that records each plant many times, to produce events faster than inspection can."""

import sys

MAX_COPIES_PER_PLANT = 500


def build_flood_command(event_count):
    """After `event_count` plant events, each plant is recorded once again."""
    return sys.executable, __file__, str(event_count)


def main():
    from leafwatch.cli.app import main as run_command
    from leafwatch.pipeline.recorder import EventRecorder

    event_count = int(sys.argv.pop(1))
    record_plant = EventRecorder.record_plant

    def record_plant_copies(recorder, *arguments, **keywords):
        copy_count = min(MAX_COPIES_PER_PLANT, event_count - recorder.plant_count)
        for _ in range(copy_count - 1):
            record_plant(recorder, *arguments, **keywords)
        return record_plant(recorder, *arguments, **keywords)

    EventRecorder.record_plant = record_plant_copies
    run_command()


if __name__ == "__main__":
    main()

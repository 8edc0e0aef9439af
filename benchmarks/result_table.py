"""Formats the Markdown tables of the benchmarks."""


def format_fraction(count, total_count):
    return f"{count} of {total_count} ({count / max(1, total_count):.1%})"


def format_rate(values, expected):
    return format_fraction(values.count(expected), len(values))


def print_measurements(heading, benchmark, row_names):
    """Print the rows that `benchmark.measure_<name>` yields, for each of `row_names`."""
    print(f"| {heading} | Result | Target |\n|---|--:|--:|")
    for name in row_names:
        _print_rows(getattr(benchmark, f"measure_{name}")())


def print_table(rows):
    print("| Plants | Measure | Result | Aim |\n|---|---|--:|--:|")
    _print_rows(rows)


def _print_rows(rows):
    for cells in rows:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

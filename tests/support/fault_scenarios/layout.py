"""The layout file of the scenarios that run a patrol."""


def write_layout(directory):
    """Return the value for the setting `patrol.layout`."""
    (directory / "layout.yaml").write_text("racks: [{name: a, origin_m: [0, 0], pitch_m: 0.2, count: 2}]")
    return "layout.yaml"

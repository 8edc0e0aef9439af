import re
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch import SettingsError
from leafwatch.settings import schema
from leafwatch.settings.fields import Section
from leafwatch.settings.layout import NamedZone, Rack, Trays
from leafwatch.settings.loader import load_settings, load_station_config
from leafwatch.settings.profiles import BUNDLED_CALIBRATION_DIRECTORY

MINIMAL_SETTINGS = """site: farm
station: robot-1
source: {kind: folder, path: images}    # or genicam, video, simulator
mqtt: {host: 127.0.0.1, port: 1883}
state_dir: state
"""


@pytest.fixture
def load_config(tmp_path):
    (tmp_path / "images").mkdir()

    def load_text(text, encoding="utf-8"):
        (tmp_path / "station.yaml").write_bytes(text.encode(encoding))
        return load_station_config(tmp_path / "station.yaml")

    return load_text


def test_minimal_settings_load_with_paths_relative_to_the_file(load_config, tmp_path):
    settings = load_config(MINIMAL_SETTINGS).settings
    assert settings.source.path == tmp_path / "images"
    assert settings.state_dir == tmp_path / "state"
    assert settings.mqtt.address == ("127.0.0.1", 1883)
    assert settings.mqtt.version == "5"
    assert load_config(MINIMAL_SETTINGS.replace("state_dir: state", "")).settings == settings


@pytest.mark.parametrize(("newline", "encoding"), [("\r\n", "utf-8"), ("\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_windows_newlines_and_encodings_are_accepted(load_config, newline, encoding):
    assert load_config(MINIMAL_SETTINGS.replace("\n", newline), encoding) == load_config(MINIMAL_SETTINGS)


@pytest.mark.parametrize("name", ["007", "no", "1.10", "2027-01-03", "1e3", "12:30", "東京 2"])
def test_names_are_not_parsed_as_yaml_scalars(load_config, name):
    assert load_config(MINIMAL_SETTINGS.replace("robot-1", name)).settings.station == name


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("station:", "staton:", "line 2: staton: unknown key; did you mean 'station'?"),
        ("port:", "Prot:", "line 4: mqtt.Prot: unknown key; did you mean 'port'?"),
        ("path:", "paht:", "line 3: source.paht: unknown key; did you mean 'path'?"),
        ("state_dir: state", "site: other", "line 5: site: duplicate key; it is already set on line 1"),
        ("port: 1883", "port: 1, port: 2", "line 4: mqtt.port: duplicate key"),
        ("kind: folder", "kind: foldr", "line 3: source.kind: 'foldr' is not allowed; did you mean 'folder'?"),
        ("kind: folder", "knid: folder", "line 3: source.knid: unknown key; did you mean 'kind'?"),
        (
            "state_dir: state",
            "light:\n  driver: strob",
            "line 6: light.driver: 'strob' is not allowed; did you mean 'strobe'?",
        ),
        ("state_dir: state", "light: {profile: white-rng}", "did you mean 'white-ring'?"),
        ("state_dir: state", "light: {driver: strobe}", "line 5: light.driver: 'strobe' uses an output line"),
        ("state_dir: state", "light: {driver: serial}", "line 5: light.driver: a serial dimmer requires 'port'"),
        ("state_dir: state", "light: {port: /dev/ttyS0}", "line 5: light.port: requires 'driver: serial'"),
        ("state_dir: state", "models: {detect: of}", "line 5: models.detect: 'of' is not allowed; did you mean 'off'?"),
        ("state_dir: state", "models: {detect: off, classify: off}", "at least one of 'classify' and 'detect'"),
        ("state_dir: state", "roi: [500, 0, 300, 900]", "line 5: roi: expected corners"),
        ("state_dir: state", "roi: [1, 2]", "line 5: roi: has too few values"),
        ("state_dir: state", "evidence:\n\thealthy_share: 1", "line 6: not valid YAML: a tab"),
        (
            "state_dir: state",
            "evidence: {healthy_share: 5%}",
            "evidence.healthy_share: should be a valid number, not '5%'",
        ),
        ("1883", "99999", "line 4: mqtt.port: should be less than or equal to 65535, not '99999'"),
        ("port: 1883", "port:1883", "line 4: mqtt: put a space after the colon of 'port'"),
        ("127.0.0.1", "mqtt://broker", "line 4: mqtt.host: expected only a host name"),
        ("port: 1883", "password: x", "line 4: mqtt.password: a password requires 'username'"),
        ("robot-1", "rack/1", "line 2: station: must be one level of an MQTT topic"),
        ("robot-1", "'#'", "line 2: station: must be one level of an MQTT topic"),
        ("robot-1", "\u201crobot-1\u201d", "line 2: station: curly quotes"),
        ("site: farm", "site:\u00a0farm", "line 1 has a non-breaking space"),
        ("mqtt: {host: 127.0.0.1, port: 1883}", "mqtt:\n  password: #1", "line 5: mqtt.password: is blank"),
        ("site: farm\n", "", "line 1: site: is missing"),
        ("images}", "missing}", "line 3: source.path: no such directory"),
        ("path: images", "path: ''", "line 3: source.path: is empty"),
    ],
)
def test_error_message_names_the_file_line_and_correction(load_config, old, new, expected_message):
    with pytest.raises(SettingsError, match=r"station\.yaml, line \d+: ") as error_info:
        load_config(MINIMAL_SETTINGS.replace(old, new))
    assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    "password", ["hunter2", "'hunter2", "!hunter2", "*hunter2", "&hunter2", "[hunter2]", "a,hunter2"]
)
def test_password_appears_in_no_error_message_or_repr(load_config, password):
    try:
        output = repr(load_config(MINIMAL_SETTINGS.replace("port: 1883", f"username: u, password: {password}")))
    except SettingsError as error:
        output = str(error)
    assert "hunter2" not in output


@pytest.mark.parametrize("tls_setting", ["tls: true", "port: 8883", "ca_file: station.yaml"])
def test_any_tls_setting_enables_tls(load_config, tls_setting):
    mqtt = load_config(MINIMAL_SETTINGS.replace("port: 1883", tls_setting)).settings.mqtt
    assert mqtt.uses_tls
    assert mqtt.address == ("127.0.0.1", 8883)


def test_user_profile_overrides_the_bundled_one_and_its_errors_name_its_file(load_config, tmp_path):
    profile_path = tmp_path / "calibration/lights/white-ring.yaml"
    profile_path.parent.mkdir(parents=True)
    profile_path.write_text("exposure_us: 1234\n")
    text = MINIMAL_SETTINGS + "light: {profile: white-ring}\n"
    assert load_config(text).light.exposure_us == 1234
    profile_path.write_text("gain_db: 1\nexposure: 1234\n")
    with pytest.raises(SettingsError, match=r"white-ring\.yaml, line 2: .*did you mean 'exposure_us'"):
        load_config(text)
    profile_path.write_text("")
    with pytest.raises(SettingsError, match=r"white-ring\.yaml is empty"):
        load_config(text)


def build_alias_bomb():
    """Return YAML in which each of 11 anchors refers to the previous one 9 times."""
    lines = ["a0: &a0 [x, x]"]
    for level in range(1, 12):
        aliases = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} [{aliases}]")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [build_alias_bomb(), "a: &a [*a]", "a: " + "[" * 5000, "#" * 1_000_001],
    ids=["alias bomb", "alias cycle", "deep nesting", "large file"],
)
def test_files_over_the_size_limits_are_rejected_quickly(load_config, text):
    start_s = time.monotonic()
    with pytest.raises(SettingsError, match=r"over|deeper"):
        load_config(text)
    assert time.monotonic() - start_s < 3


@given(
    start=st.integers(0, len(MINIMAL_SETTINGS)),
    length=st.integers(0, 12),
    noise=st.text(" \n\t:{}[],&*!-'\"#~a\0", max_size=4),
)
def test_randomly_edited_file_loads_or_raises_settings_error(tmp_path_factory, start, length, noise):
    path = tmp_path_factory.mktemp("edited") / "station.yaml"
    path.write_text(MINIMAL_SETTINGS[:start] + noise + MINIMAL_SETTINGS[start + length :])
    try:
        outcome = load_settings(path)
    except SettingsError as error:
        outcome = str(error)
    assert isinstance(outcome, schema.Settings) or outcome.startswith(str(path))


@pytest.mark.parametrize(
    "example",
    sorted(
        {*BUNDLED_CALIBRATION_DIRECTORY.glob("*.yaml")}
        - {BUNDLED_CALIBRATION_DIRECTORY / "layout.yaml", BUNDLED_CALIBRATION_DIRECTORY / "center.yaml"}
    ),
    ids=lambda path: path.name,
)
def test_example_settings_load(example):
    assert load_station_config(example).settings.site == "farm"


def test_every_key_is_documented():
    docs_directory = Path(__file__).parents[3] / "docs"
    page_names = ("settings", "patrol", "line", "alerts", "center")
    documentation = "".join((docs_directory / f"{name}.md").read_text() for name in page_names)
    code_spans = re.findall(r"`([^`\n]+)`", documentation)
    documented_words = set(re.findall(r"\w+", " ".join(code_spans)))
    sections = (*Section.__subclasses__(), Rack, Trays, NamedZone)
    keys = {key for section in sections for key in section.list_keys()}
    assert keys - documented_words == set()

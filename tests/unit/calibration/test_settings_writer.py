import yaml
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.calibration.settings_writer import update_yaml_file, write_light_profile
from leafwatch.settings.loader import load_light_profile, load_settings

AMBIGUOUS_SCALARS = ["007", "no", "0x1F", "1e3", "1_000", "12:30", "2027-01-01", "'a: b'", "-05", "0.10", "True", "é"]


@given(
    station_name=st.sampled_from(AMBIGUOUS_SCALARS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_update_preserves_other_values_comments_and_permissions(tmp_path_factory, station_name, encoding, newline):
    path = tmp_path_factory.mktemp("update") / "station.yaml"
    content = f"# header\nstation: {station_name}  # keep\nbaseline:\nlight: {{channel: 02}}\n"
    path.write_text(content, encoding, newline=newline)
    path.chmod(0o640)
    original_settings = load_settings(path)

    update_yaml_file(path, {"mm_per_px": 0.25})

    assert load_settings(path) == original_settings.model_copy(update={"mm_per_px": 0.25})
    assert path.stat().st_mode & 0o777 == 0o640
    assert b"# keep" in path.read_bytes().replace(b"\0", b"")
    assert yaml.safe_load(path.read_bytes())["mm_per_px"] == 0.25


def test_new_profile_does_not_overwrite_existing_profiles(tmp_path):
    settings_path = tmp_path / "station.yaml"
    settings_path.write_text("station: robot\n")
    profile_directory = tmp_path / "calibration/lights"
    profile_directory.mkdir(parents=True)
    (profile_directory / "robot.yaml").touch()
    (profile_directory / "robot-2.yml").touch()

    write_light_profile(settings_path, load_settings(settings_path), {"exposure_us": 800})

    settings = load_settings(settings_path)
    assert settings.light.profile == "robot-3"
    assert load_light_profile(settings).exposure_us == 800

"""One consistent version of everything that a station loads: settings, profiles, layout, models and baselines."""

from dataclasses import dataclass, replace
from typing import Self

from leafwatch.baselines.store import BaselineStore
from leafwatch.inspector import Inspector
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import StationSettings
from leafwatch.simulator.scene import draw_scene
from leafwatch.vision.types import Provenance

WARM_UP_IMAGE_SIZE = (640, 480)


@dataclass(frozen=True)
class ConfigSnapshot:
    config: StationConfig
    inspector: Inspector
    baseline_image_names: frozenset[str]  # each is "<baseline name>/<file name>"

    @classmethod
    def from_config(cls, config: StationConfig, inspector: Inspector | None = None) -> Self:
        """Load the models and baselines that `config` names, unless `inspector` already holds them.

        Raises:
            SettingsError: A model or baseline cannot be loaded, or the alert settings name an unknown label.
        """
        settings = config.settings
        baseline_store = BaselineStore(settings.calibration_dir)
        baseline_image_names = frozenset(
            f"{name}/{path.name}" for name in baseline_store.list_names() for path in baseline_store.list_samples(name)
        )
        inspector = inspector or Inspector(settings, light=config.light)
        models = inspector.analyzer.models
        provenance = {"settings_sha256": config.compute_sha256(), "models_sha256": models.get_hashes()}
        inspector.analyzer = replace(inspector.analyzer, provenance=provenance)
        layout = config.layout
        if layout:
            alert_labels = [*settings.alerts.min_severity_by_label, *settings.alerts.advice]
            models.validate_labels(alert_labels, "alerts names the label")
            for area in (*layout.racks, *layout.trays, *layout.zones):
                inspector.create_analyzer(area.baseline)
        return cls(config, inspector, baseline_image_names)

    @property
    def settings(self) -> StationSettings:
        return self.config.settings

    @property
    def provenance(self) -> Provenance:
        return self.inspector.analyzer.provenance

    def is_equivalent_to(self, other: ConfigSnapshot) -> bool:
        return (
            self.config == other.config
            and self.provenance == other.provenance
            and self.baseline_image_names == other.baseline_image_names
        )

    def warm_up(self) -> None:
        """Run each network once. This checks that it runs, and the first inference is several times slower."""
        analyzer = replace(self.inspector.analyzer, roi=None)
        image = draw_scene(0, size=WARM_UP_IMAGE_SIZE).image
        analyzer.analyze_plants(image, analyzer.segment_plants(image).plants)

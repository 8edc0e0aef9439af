"""An arbitrary ONNX network that `leafwatch bench --against` times beside the inspection."""

from pathlib import Path

import numpy as np

from leafwatch.errors import SettingsError
from leafwatch.geometry import Floats
from leafwatch.inference.session import open_session
from leafwatch.model_card import Provider

DEFAULT_INPUT_SHAPE = (1, 3, 480, 640)  # for the file's dynamic dimensions
INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


class ReferenceModel:
    def __init__(self, path: Path, threads: int | None = None, provider: Provider = "cpu") -> None:
        try:
            self._session = open_session(path.read_bytes(), threads, provider, has_fixed_input_size=True)
            (input_node,) = self._session.get_inputs()
            sizes = zip(input_node.shape, DEFAULT_INPUT_SHAPE, strict=True)
            self.shape = [size if isinstance(size, int) else default for size, default in sizes]
            random_input: Floats = np.random.default_rng(0).random(self.shape).astype(INPUT_DTYPES[input_node.type])
            self._input_feed: dict[str, object] = {input_node.name: random_input}
            self.run()
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise SettingsError(
                f"{path}: expected an ONNX network with one input, batch x 3 x height x width: {error}"
            ) from error

    def run(self) -> None:
        self._session.run(None, self._input_feed)

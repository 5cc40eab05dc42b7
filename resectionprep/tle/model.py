"""A study's model folder, and what it says of one subject."""

from dataclasses import dataclass
from pathlib import Path

from resectionprep.errors import BadDataError
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network, amend_manifest, read_manifest, save_network
from resectionprep.tle.classifier import Classifier
from resectionprep.tle.fitting import Trained
from resectionprep.tle.planes import in_template, read_planes, shrink
from resectionprep.tle.protocol import MAPS, PIXELS_MM, PLANES_MM, SIDE_MM, Setting

_NAME = "classifier"


@dataclass(frozen=True, eq=False)
class Prediction:
    """The maps are those of `Trained.maps`: the last layer's activation, and the first's evidence for its detail."""

    probability: float
    activation: Volume
    evidence: Volume


@dataclass(frozen=True)
class Model:
    """`trained_on` has the checksums of the training scans."""

    network: Network
    map: str
    plane_mm: int
    positive: str
    negative: str
    trained_on: list[str]

    @classmethod
    def open(cls, folder: Path) -> "Model":
        network = Network.open(folder, _NAME, (Classifier,))
        try:
            about = read_manifest(folder)["study"]
            model = cls(network, *(about[key] for key in ("map", "plane_mm", "positive", "negative", "trained_on")))
            shapes = [(SIDE_MM // pixel_mm,) * 2 for pixel_mm in PIXELS_MM]
            known = isinstance(network.architecture, Classifier) and network.architecture.shape in shapes
            if not (known and model.map in MAPS and model.plane_mm in PLANES_MM and isinstance(model.trained_on, list)):
                raise ValueError("an unknown network, map or plane")
        except (KeyError, TypeError, ValueError) as error:
            raise BadDataError(f"{folder}/model.json does not describe a study's classifier ({error!r}).") from error
        return model

    def predict(self, grey_matter: Path, head_size: float) -> Prediction:
        """`grey_matter` is the subject's `map`."""
        architecture = self.network.architecture
        assert isinstance(architecture, Classifier)
        trained, planes_mm = Trained(architecture, self.network.build().get_weights()), [int(self.plane_mm)]
        plane = shrink(read_planes(grey_matter, tuple(planes_mm), head_size), SIDE_MM // architecture.shape[0])
        (activation,), (evidence,) = trained.maps(plane)
        strongest = max(abs(evidence[0]).max(), 1e-12)
        volumes = (in_template([image], planes_mm) for image in (activation[-1], evidence[0] / strongest))
        return Prediction(float(trained.probabilities(plane)[0]), *volumes)


def save_model(folder: Path, trained: Trained, setting: Setting, **about: object) -> None:
    """`about` has `Model`'s other fields."""
    schedule = {"learning_rate": setting.learning_rate, "epochs": setting.epochs}
    save_network(folder, _NAME, trained.network, trained.model(), [schedule])
    amend_manifest(folder, study={"plane_mm": setting.plane_mm, **about})

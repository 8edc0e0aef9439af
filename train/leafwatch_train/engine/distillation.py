"""Knowledge distillation from a pretrained classifier into one that has no pretrained weights."""

from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy

from leafwatch_train.engine.hardware import create_accelerator
from leafwatch_train.engine.spec import Batch, TrainingSpec
from leafwatch_train.networks.classifiers import Classifier

TEMPERATURE = 2.0


class DistillationStudent(nn.Module):
    """A classifier with a linear projection onto the teacher's embedding, which only training uses."""

    def __init__(self, classifier: Classifier, teacher_embedding_size: int) -> None:
        super().__init__()
        self.classifier = classifier
        self.projection = nn.Linear(classifier.output_layer.in_features, teacher_embedding_size)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the projected embedding, the class logits, and the outputs of any other heads."""
        logits, embedding, *other_outputs = self.classifier.compute_head_outputs(images)
        return self.projection(embedding), logits, *other_outputs


def create_distillation_spec(
    student: Classifier,
    teacher: Classifier,
    create_batch: Callable[[Generator], Batch],
    compute_supervised_loss: Callable[..., Tensor],
    step_count: int,
    *,
    embedding_weight: float,
    soft_label_weight: float = 0.0,
) -> TrainingSpec:
    """Return a spec whose network is a `DistillationStudent` around `student`.

    Args:
        create_batch: Returns the images, and then the targets.
        compute_supervised_loss: Takes the student's class logits, the outputs of its other heads, and the targets.
        embedding_weight: Weight of the cosine distance to the teacher's embedding, centered on its batch mean.
        soft_label_weight: Weight of the cross-entropy with the teacher's probabilities at `TEMPERATURE`. It must be 0
            unless the teacher has the student's labels.
    """
    accelerator = create_accelerator()
    teacher.to(accelerator.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def compute_loss(network: nn.Module, images: Tensor, *targets: Tensor) -> Tensor:
        with torch.no_grad(), accelerator.autocast():
            teacher_embedding = teacher.compute_embedding(images).float()
            soft_labels = (teacher.compute_logits(teacher_embedding) / TEMPERATURE).softmax(1)
        embedding, logits, *other_outputs = network(images)
        similarity = cosine_similarity(embedding, teacher_embedding - teacher_embedding.mean(0)).mean()
        loss = compute_supervised_loss(logits, *other_outputs, *targets) + embedding_weight * (1 - similarity)
        if soft_label_weight:
            loss = loss + soft_label_weight * cross_entropy(logits / TEMPERATURE, soft_labels)
        return loss

    network = DistillationStudent(student, teacher.output_layer.in_features)
    return TrainingSpec(network, create_batch, compute_loss, step_count, student.learning_rate)

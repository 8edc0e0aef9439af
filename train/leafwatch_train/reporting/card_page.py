"""Renders a model card as Markdown."""

from leafwatch.model_card import Card

EXCLUDED_FROM_FIELD_LIST = {"task", "architecture", "labels", "training_data", "scores", "tested_on_real", "format"}


def render_card_page(card: Card) -> str:
    other_fields = card.model_dump(mode="json", exclude=EXCLUDED_FROM_FIELD_LIST)
    lines = [
        f"# {card.task}: {card.architecture}",
        "",
        "Written from the card in the file's own metadata.",
        "",
        f"- labels: {', '.join(card.labels)}",
        f"- labels scored on real photos: {', '.join(card.tested_on_real) or 'none'}",
        *(f"- {key}: {value}" for key, value in other_fields.items() if value),
        "",
        "| Learned from | Used for | Credit | Licence |",
        "|---|---|---|---|",
        *(f"| {source.name} | {source.use} | {source.credit} | {source.licence} |" for source in card.training_data),
        "",
        "| Measure, on the exported file | Score | Data | Symptoms |",
        "|---|---|---|---|",
        *(f"| {score.measure} | {score.value:.3f} | {score.data} | {score.symptoms} |" for score in card.scores),
    ]
    return "\n".join(lines) + "\n"

"""Reports on trained models: a self-contained HTML page, charts, and a model card as Markdown."""

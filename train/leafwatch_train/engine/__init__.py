"""The task-independent training loop, its optimizer, and knowledge distillation."""

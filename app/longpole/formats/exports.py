"""Moved to `writers.exports`."""

from longpole.formats.writers.exports import ExportFormat, ExportPlan, ExportTask, export, markdown_text

__all__ = ["ExportFormat", "ExportPlan", "ExportTask", "export", "markdown_text"]

"""Moved."""

from raysgns.data.documents import as_documents, by_document, read_documents, read_sequences

__all__ = ["as_documents", "by_document", "read_documents", "read_sequences"]

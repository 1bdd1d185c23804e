"""Every option, declared once. Keywords, YAML keys, flags and docs/options.md all come from here."""

"""What several runs show together, as a page, as text and as Markdown."""

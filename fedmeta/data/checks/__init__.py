"""What a private source is refused for: repeated rows, and people who span records."""

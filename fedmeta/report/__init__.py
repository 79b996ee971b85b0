"""Results for people: plain words, HTML and charts."""

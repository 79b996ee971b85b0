"""From a user's files, in any format, to rows that are grouped into clients and records."""

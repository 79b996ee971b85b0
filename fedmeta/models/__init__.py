"""Models, and the tasks that give their losses."""

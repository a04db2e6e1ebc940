"""Writing HTML reports of runs and studies, for people who were not there."""

"""Every speed goal in one run, each beside what it is measured against. Takes 45 minutes on two cores."""

import overhead
import prediction
import recipes
import starting

if __name__ == "__main__":
    for part in (recipes, prediction, overhead, starting):
        part.main()

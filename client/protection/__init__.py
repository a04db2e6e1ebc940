"""How a farm keeps its part of a sum from showing: masks, the ledger of its cohorts, blur and batches."""

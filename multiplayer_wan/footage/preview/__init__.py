"""Videos that show every view of a match, with its inputs and a map."""

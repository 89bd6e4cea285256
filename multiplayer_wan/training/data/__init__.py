"""From footage to the batches that objectives take."""

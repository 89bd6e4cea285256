"""What a video model's run writes, and how it is judged."""

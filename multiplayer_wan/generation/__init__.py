"""From a scene to video, chunk by chunk."""

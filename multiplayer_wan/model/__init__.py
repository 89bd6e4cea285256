"""The network: configuration, transformer, attention, cache, codecs and text."""

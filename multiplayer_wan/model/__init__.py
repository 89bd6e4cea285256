"""The network: its configuration, transformer, attention mask, KV cache, adapters and backends."""

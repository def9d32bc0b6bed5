"""From files and seqio Tasks to batches: readers, tokenizers, the token store, packing."""

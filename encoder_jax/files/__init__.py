"""The one reader: any source becomes a stream of records, each with its location."""

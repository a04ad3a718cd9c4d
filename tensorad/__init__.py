"""A source-to-source differentiating compiler for tensor algebra."""

"""Who may connect and what they see: the CA, TLS, tokens, host identity and pseudonyms."""

"""The intermediate representation: production tables, instruction templates and flat derivation trees."""

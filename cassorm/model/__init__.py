"""The declarative mapper: attrs classes, and how their instances become rows."""

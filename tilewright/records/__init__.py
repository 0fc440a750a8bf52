"""Finding a model's records: in a log or at a service, its own or borrowed."""

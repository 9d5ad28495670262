"""The registry's database and its access rules, on SQLite or PostgreSQL. Importing its modules loads SQLAlchemy."""

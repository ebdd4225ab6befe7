-- Out: the table and the name of every column in the current schema of PostgreSQL or MySQL.
SELECT table_name AS a_table, column_name AS b_column
FROM information_schema.columns WHERE table_schema = {here}

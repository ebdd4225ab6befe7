-- Out: the table and the name of every column.
SELECT t.name AS a_table, c.name AS b_column
FROM sqlite_schema t, pragma_table_info(t.name) c
WHERE t.type = 'table' AND t.sql NOT LIKE 'CREATE VIRTUAL%'

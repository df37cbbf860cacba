CREATE TABLE sites (ID TEXT PRIMARY KEY, opened DATE NOT NULL, is_open BOOLEAN DEFAULT 1, badge BLOB);
CREATE TABLE readings (
    ID INTEGER PRIMARY KEY,
    site TEXT REFERENCES sites,
    taken DATETIME,
    level REAL CHECK (level >= 0),
    cost NUMERIC(8, 2),
    note TEXT
);
CREATE INDEX readings_by_site ON readings (site);
CREATE TABLE visits (ID TEXT, minutes INTEGER);
INSERT INTO sites VALUES ('north', '2020-02-29', 1, X'00FF'), ('in/out', '1999-12-31', 0, NULL);
INSERT INTO readings VALUES
    (1, 'north', '2024-01-31 23:59:59', 0.1, 19.99, 'Café, "open"' || char(10) || 'late'),
    (2, 'in/out', '2024-02-01 00:00:00', 1e300, -0.5, ''),
    (9007199254740993, NULL, NULL, NULL, NULL, NULL);
INSERT INTO visits VALUES ('north', 5), ('north', 5), ('in/out', NULL);

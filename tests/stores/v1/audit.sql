BEGIN TRANSACTION;
CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, tenant TEXT NOT NULL,
        caller TEXT NOT NULL, request_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, details TEXT NOT NULL
    );
INSERT INTO "events" VALUES(1,1798897431269080292,'upload','acme','token:b436490a','d64c71ac8ca1b11e','','{"codebase": "cb_25467d8f2116a042ecf7b871", "path": ".env", "change": "written"}');
INSERT INTO "events" VALUES(2,1798897431271715292,'upload','acme','token:b436490a','2ce3d3e9873c564e','','{"codebase": "cb_25467d8f2116a042ecf7b871", "path": "src", "change": "written"}');
INSERT INTO "events" VALUES(3,1798897431271715292,'upload','acme','token:b436490a','2ce3d3e9873c564e','','{"codebase": "cb_25467d8f2116a042ecf7b871", "path": "src/a.py", "change": "written"}');
INSERT INTO "events" VALUES(4,1798897431273847012,'sandbox','acme','token:b436490a','f9de663f5b030ad5','sb_9ab8e548f791424eccec60ac','{"status": "created", "codebase": "cb_25467d8f2116a042ecf7b871", "rules": "5", "network": "none"}');
INSERT INTO "events" VALUES(5,1798897431286376579,'sandbox','acme','token:b436490a','99dd998d78cf291d','sb_9ab8e548f791424eccec60ac','{"status": "running"}');
INSERT INTO "events" VALUES(6,1798897431293921663,'command','acme','token:b436490a','3005cdb9ff4d660e','sb_9ab8e548f791424eccec60ac','{"command": "echo made"}');
INSERT INTO "events" VALUES(7,1798897431298208507,'exit','acme','token:b436490a','3005cdb9ff4d660e','sb_9ab8e548f791424eccec60ac','{"exit_code": "0", "seconds": "0.004"}');
INSERT INTO "events" VALUES(8,1798897431301284605,'command','acme','token:b436490a','ffd391411aaee15c','sb_9ab8e548f791424eccec60ac','{"command": "ln -s src/a.py link"}');
INSERT INTO "events" VALUES(9,1798897431304584326,'exit','acme','token:b436490a','ffd391411aaee15c','sb_9ab8e548f791424eccec60ac','{"exit_code": "0", "seconds": "0.003"}');
INSERT INTO "events" VALUES(10,1798897431312235388,'sandbox','acme','server','','sb_9ab8e548f791424eccec60ac','{"status": "stopped"}');
INSERT INTO "events" VALUES(11,1798897431313552703,'publish','acme','server','','sb_9ab8e548f791424eccec60ac','{"codebase": "cb_25467d8f2116a042ecf7b871", "path": "link", "change": "written"}');
CREATE INDEX by_sandbox ON events (sandbox_id);
CREATE INDEX by_time ON events (time_ns);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',11);
COMMIT;
PRAGMA user_version=1;

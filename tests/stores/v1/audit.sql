BEGIN TRANSACTION;
CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, tenant TEXT NOT NULL,
        caller TEXT NOT NULL, request_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, details TEXT NOT NULL
    );
INSERT INTO "events" VALUES(1,1798908156821703363,'upload','acme','token:68d32003','8b096524ae7c5a3d','','{"codebase": "cb_f4f0d16a4630afbc5091a0a3", "path": ".env", "change": "written"}');
INSERT INTO "events" VALUES(2,1798908156827896901,'upload','acme','token:68d32003','b7f2691315cb946b','','{"codebase": "cb_f4f0d16a4630afbc5091a0a3", "path": "src", "change": "written"}');
INSERT INTO "events" VALUES(3,1798908156827896901,'upload','acme','token:68d32003','b7f2691315cb946b','','{"codebase": "cb_f4f0d16a4630afbc5091a0a3", "path": "src/a.py", "change": "written"}');
INSERT INTO "events" VALUES(4,1798908156831017355,'sandbox','acme','token:68d32003','f7d269916faade77','sb_0f72d0ed1f042477eba97b11','{"status": "created", "codebase": "cb_f4f0d16a4630afbc5091a0a3", "rules": "5", "network": "none"}');
INSERT INTO "events" VALUES(5,1798908156850764938,'sandbox','acme','token:68d32003','7ed577ce1c917d92','sb_0f72d0ed1f042477eba97b11','{"status": "running", "cgroup": "sb_0f72d0ed1f042477eba97b11-87ec0e35cb25"}');
INSERT INTO "events" VALUES(6,1798908156863264141,'command','acme','token:68d32003','a6016c79508fb076','sb_0f72d0ed1f042477eba97b11','{"command": "echo made"}');
INSERT INTO "events" VALUES(7,1798908156865166598,'exit','acme','token:68d32003','a6016c79508fb076','sb_0f72d0ed1f042477eba97b11','{"exit_code": "0", "seconds": "0.002"}');
INSERT INTO "events" VALUES(8,1798908156870083682,'command','acme','token:68d32003','72116748b01292a6','sb_0f72d0ed1f042477eba97b11','{"command": "ln -s src/a.py link"}');
INSERT INTO "events" VALUES(9,1798908156875580070,'exit','acme','token:68d32003','72116748b01292a6','sb_0f72d0ed1f042477eba97b11','{"exit_code": "0", "seconds": "0.006"}');
INSERT INTO "events" VALUES(10,1798908156884669447,'sandbox','acme','server','','sb_0f72d0ed1f042477eba97b11','{"status": "stopped"}');
INSERT INTO "events" VALUES(11,1798908156886444565,'publish','acme','server','','sb_0f72d0ed1f042477eba97b11','{"codebase": "cb_f4f0d16a4630afbc5091a0a3", "path": "link", "change": "written"}');
CREATE INDEX by_sandbox ON events (sandbox_id);
CREATE INDEX by_time ON events (time_ns);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',11);
COMMIT;
PRAGMA user_version=1;

BEGIN TRANSACTION;
CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, tenant TEXT NOT NULL,
        caller TEXT NOT NULL, request_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, details TEXT NOT NULL
    );
INSERT INTO "events" VALUES(1,1798910716418402001,'upload','acme','token:3a19e387','5bbe13c4cac00fb0','','{"codebase": "cb_39a6bfa98da32bbb5d518762", "path": ".env", "change": "written"}');
INSERT INTO "events" VALUES(2,1798910716421093250,'upload','acme','token:3a19e387','15a476c2bb39ef95','','{"codebase": "cb_39a6bfa98da32bbb5d518762", "path": "src", "change": "written"}');
INSERT INTO "events" VALUES(3,1798910716421093250,'upload','acme','token:3a19e387','15a476c2bb39ef95','','{"codebase": "cb_39a6bfa98da32bbb5d518762", "path": "src/a.py", "change": "written"}');
INSERT INTO "events" VALUES(4,1798910716423324337,'sandbox','acme','token:3a19e387','0a66f86268db9ce9','sb_52aca091257ea76bba2d02b1','{"status": "created", "codebase": "cb_39a6bfa98da32bbb5d518762", "rules": "5", "network": "none"}');
INSERT INTO "events" VALUES(5,1798910716437152281,'sandbox','acme','token:3a19e387','5f4c151ad207396e','sb_52aca091257ea76bba2d02b1','{"status": "running", "cgroup": "sb_52aca091257ea76bba2d02b1-9daaca859c26"}');
INSERT INTO "events" VALUES(6,1798910716445634378,'command','acme','token:3a19e387','29efe2fbf298f547','sb_52aca091257ea76bba2d02b1','{"command": "echo made"}');
INSERT INTO "events" VALUES(7,1798910716448398645,'exit','acme','token:3a19e387','29efe2fbf298f547','sb_52aca091257ea76bba2d02b1','{"exit_code": "0", "seconds": "0.003"}');
INSERT INTO "events" VALUES(8,1798910716452825994,'command','acme','token:3a19e387','2f941ad35aa3ce3f','sb_52aca091257ea76bba2d02b1','{"command": "ln -s src/a.py link"}');
INSERT INTO "events" VALUES(9,1798910716455284952,'exit','acme','token:3a19e387','2f941ad35aa3ce3f','sb_52aca091257ea76bba2d02b1','{"exit_code": "0", "seconds": "0.002"}');
INSERT INTO "events" VALUES(10,1798910716461147165,'sandbox','acme','server','','sb_52aca091257ea76bba2d02b1','{"status": "stopped"}');
INSERT INTO "events" VALUES(11,1798910716461782613,'publish','acme','server','','sb_52aca091257ea76bba2d02b1','{"codebase": "cb_39a6bfa98da32bbb5d518762", "path": "link", "change": "written"}');
CREATE INDEX by_sandbox ON events (sandbox_id);
CREATE INDEX by_time ON events (time_ns);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',11);
COMMIT;
PRAGMA user_version=1;

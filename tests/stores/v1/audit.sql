BEGIN TRANSACTION;
CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, tenant TEXT NOT NULL,
        caller TEXT NOT NULL, request_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, details TEXT NOT NULL
    );
INSERT INTO "events" VALUES(1,1798896689394343254,'upload','acme','token:f0fe5312','d54e34275f280378','','{"codebase": "cb_76b96e58ad9fa34883a97d5d", "path": ".env", "change": "written"}');
INSERT INTO "events" VALUES(2,1798896689398494319,'upload','acme','token:f0fe5312','9349eb17d6070b23','','{"codebase": "cb_76b96e58ad9fa34883a97d5d", "path": "src", "change": "written"}');
INSERT INTO "events" VALUES(3,1798896689398494319,'upload','acme','token:f0fe5312','9349eb17d6070b23','','{"codebase": "cb_76b96e58ad9fa34883a97d5d", "path": "src/a.py", "change": "written"}');
INSERT INTO "events" VALUES(4,1798896689401994800,'sandbox','acme','token:f0fe5312','a7af8116ba735f0f','sb_a15d80f46f5e40970adf6662','{"status": "created", "codebase": "cb_76b96e58ad9fa34883a97d5d", "rules": "5", "network": "none"}');
INSERT INTO "events" VALUES(5,1798896689418498110,'sandbox','acme','token:f0fe5312','3cd104ab29d3ff5f','sb_a15d80f46f5e40970adf6662','{"status": "running"}');
INSERT INTO "events" VALUES(6,1798896689426784599,'command','acme','token:f0fe5312','115dae72ab0bc7f6','sb_a15d80f46f5e40970adf6662','{"command": "echo made"}');
INSERT INTO "events" VALUES(7,1798896689431609546,'exit','acme','token:f0fe5312','115dae72ab0bc7f6','sb_a15d80f46f5e40970adf6662','{"exit_code": "0", "seconds": "0.005"}');
INSERT INTO "events" VALUES(8,1798896689434947334,'command','acme','token:f0fe5312','5194c9dcb4b93867','sb_a15d80f46f5e40970adf6662','{"command": "ln -s src/a.py link"}');
INSERT INTO "events" VALUES(9,1798896689438327075,'exit','acme','token:f0fe5312','5194c9dcb4b93867','sb_a15d80f46f5e40970adf6662','{"exit_code": "0", "seconds": "0.003"}');
INSERT INTO "events" VALUES(10,1798896689446404321,'sandbox','acme','server','','sb_a15d80f46f5e40970adf6662','{"status": "stopped"}');
INSERT INTO "events" VALUES(11,1798896689447319336,'publish','acme','server','','sb_a15d80f46f5e40970adf6662','{"codebase": "cb_76b96e58ad9fa34883a97d5d", "path": "link", "change": "written"}');
CREATE INDEX by_sandbox ON events (sandbox_id);
CREATE INDEX by_time ON events (time_ns);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',11);
COMMIT;
PRAGMA user_version=1;

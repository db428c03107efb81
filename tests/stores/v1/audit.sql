BEGIN TRANSACTION;
CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, tenant TEXT NOT NULL,
        caller TEXT NOT NULL, request_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, details TEXT NOT NULL
    );
INSERT INTO "events" VALUES(1,1798889867350852327,'upload','acme','token:e866587b','8445c7062ef9ed93','','{"codebase": "cb_8f9ec50314d94168b73ce993", "path": ".env", "change": "written"}');
INSERT INTO "events" VALUES(2,1798889867353122764,'upload','acme','token:e866587b','dec2c1a53d9476d4','','{"codebase": "cb_8f9ec50314d94168b73ce993", "path": "src", "change": "written"}');
INSERT INTO "events" VALUES(3,1798889867353122764,'upload','acme','token:e866587b','dec2c1a53d9476d4','','{"codebase": "cb_8f9ec50314d94168b73ce993", "path": "src/a.py", "change": "written"}');
INSERT INTO "events" VALUES(4,1798889867355038291,'sandbox','acme','token:e866587b','5ae22d87d159a8e6','sb_71c21250360974d15aed7f70','{"status": "created", "codebase": "cb_8f9ec50314d94168b73ce993", "rules": "5"}');
INSERT INTO "events" VALUES(5,1798889867367088764,'sandbox','acme','token:e866587b','4b6b5c721407ea47','sb_71c21250360974d15aed7f70','{"status": "running"}');
INSERT INTO "events" VALUES(6,1798889867373409271,'command','acme','token:e866587b','b42f2c4a4dd8ee09','sb_71c21250360974d15aed7f70','{"command": "echo made"}');
INSERT INTO "events" VALUES(7,1798889867377839639,'exit','acme','token:e866587b','b42f2c4a4dd8ee09','sb_71c21250360974d15aed7f70','{"exit_code": "0", "seconds": "0.004"}');
INSERT INTO "events" VALUES(8,1798889867380832893,'command','acme','token:e866587b','a3a3ed1b9047d7d6','sb_71c21250360974d15aed7f70','{"command": "ln -s src/a.py link"}');
INSERT INTO "events" VALUES(9,1798889867383873628,'exit','acme','token:e866587b','a3a3ed1b9047d7d6','sb_71c21250360974d15aed7f70','{"exit_code": "0", "seconds": "0.003"}');
INSERT INTO "events" VALUES(10,1798889867391703246,'sandbox','acme','server','','sb_71c21250360974d15aed7f70','{"status": "stopped"}');
INSERT INTO "events" VALUES(11,1798889867392559874,'publish','acme','server','','sb_71c21250360974d15aed7f70','{"codebase": "cb_8f9ec50314d94168b73ce993", "path": "link", "change": "written"}');
CREATE INDEX by_sandbox ON events (sandbox_id);
CREATE INDEX by_time ON events (time_ns);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',11);
COMMIT;
PRAGMA user_version=1;

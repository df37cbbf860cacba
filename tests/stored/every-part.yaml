# Uses every class that a job's record can name. every-part.json is this job as 0.2.0 stored it.
runtime: {workers: 2, memory: 1GB}
read:
  source: plant.sqlite
  scope: "sites: id = 7"
  rules: {transfers: {shared: keep, exclude: [note]}}
steps:
  - may_lack: [unit]
  - filter: kw > 0
  - derive: {mw: kw / 1000}
  - pin: {origin: "'plant'"}
  - select: id, mw
  - sort: mw DESC
  - merge: id
  - write:
      dest: out
      layouts: {readings: {format: xlsx, styles: [{fill: red, when: mw > 1}]}}
      spreadsheets: {sites.xlsx: {table: sites}}
      document_files: {manuals: {content: body}}
  - pin_file: {name: file}
  - load: {target: copy.sqlite, mode: upsert, collections: [a, b]}

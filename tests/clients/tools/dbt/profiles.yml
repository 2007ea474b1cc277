millrace:
  target: test
  outputs:
    test:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('DBT_PORT') | int }}"
      user: millrace
      password: ""
      dbname: millrace
      schema: analytics
      threads: 4

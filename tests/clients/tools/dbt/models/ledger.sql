{{ config(materialized='incremental', incremental_strategy='append') }}

select id, total, region, {{ not is_incremental() }} as first_run
from {{ ref('paid') }}
{% if is_incremental() %}
where id > (select max(id) from {{ this }})
{% endif %}

//! Takes the views that stand on some columns out of the way, and puts them back.
//!
//! PostgreSQL changes no column that a view uses. So each such view is dropped and made again in the
//! same transaction, with its options, owner, grants, comments, defaults, indexes, triggers and rules.

use crate::db::table::Table;
use crate::db::{Database, Result};

/// Gives each view's kind, its name and the SQL that makes it, after the views that it stands on.
const DEPENDENT_VIEWS: &str = "
    WITH RECURSIVE uses AS (
        SELECT refobjid AS used, refobjsubid AS number, ev_class AS id
        FROM pg_depend JOIN pg_rewrite rule ON rule.oid = objid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
            AND rulename = '_RETURN' AND ev_class <> refobjid),
    dependent (id, depth) AS (
        SELECT id, 1 FROM uses JOIN pg_attribute ON attrelid = used AND attnum = number
        WHERE used = to_regclass($1) AND $2::jsonb ? attname
        UNION SELECT uses.id, depth + 1 FROM dependent JOIN uses ON used = dependent.id WHERE depth < 100)
    SELECT kind, name, concat_ws(';',
        format('CREATE %s %s %s AS %s %s', kind, name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
            rtrim(pg_get_viewdef(id), ';'), CASE WHEN NOT relispopulated THEN 'WITH NO DATA' END),
        format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole),
        -- Default privileges must not give back what had been revoked.
        (SELECT string_agg(DISTINCT format('REVOKE ALL ON %s FROM %s', name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), ';')
            FROM pg_default_acl, aclexplode(defaclacl) WHERE grantee <> relowner),
        (SELECT string_agg(format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, name,
                coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), ';')
            FROM (SELECT '', relacl UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = id)
                lists (columns, list), aclexplode(list)),
        format('COMMENT ON %s %s IS %L', kind, name, obj_description(id, 'pg_class')),
        (SELECT string_agg(format('COMMENT ON COLUMN %s.%I IS %L', name, attname, col_description(id, attnum)), ';')
            FROM pg_attribute WHERE attrelid = id AND attnum > 0),
        (SELECT string_agg(format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, id)), ';')
            FROM pg_attrdef JOIN pg_attribute ON attrelid = id AND attnum = adnum WHERE adrelid = id),
        (SELECT string_agg(pg_get_indexdef(indexrelid), ';') FROM pg_index WHERE indrelid = id),
        (SELECT string_agg(pg_get_triggerdef(oid), ';') FROM pg_trigger WHERE tgrelid = id),
        (SELECT string_agg(pg_get_ruledef(oid), ';') FROM pg_rewrite WHERE ev_class = id AND rulename <> '_RETURN'))
    FROM (SELECT id, max(depth) AS depth FROM dependent GROUP BY id) views JOIN pg_class ON pg_class.oid = id,
        LATERAL (SELECT CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END, id::regclass::text) own (kind, name)
    ORDER BY depth, id";

/// Each dropped view's name, and the SQL that makes it again.
pub struct DependentViews(Vec<(String, String)>);

impl DependentViews {
    pub async fn drop(database: &mut Database, table: &Table, columns: &[&str]) -> Result<Self> {
        let columns = serde_json::Value::from(columns);
        let views =
            database.query_columns(DEPENDENT_VIEWS, &[table.name.sql().into(), columns.to_string().into()]).await?;
        for [kind, name, _] in views.iter().rev() {
            database.batch(&format!("DROP {kind} {name}")).await?;
        }
        Ok(Self(views.iter().map(|[_, name, sql]| (name.to_string(), sql.to_string())).collect()))
    }

    /// `remedy` is for a view that no longer works.
    pub async fn restore(self, database: &mut Database, remedy: &str) -> Result<()> {
        for (name, sql) in self.0 {
            database.batch(&sql).await.map_err(|error| {
                error.during(format_args!("the view {name} does not work with the new type")).with_remedy(remedy)
            })?;
        }
        Ok(())
    }
}

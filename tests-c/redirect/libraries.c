/* The distribution's zlib, SQLite and Lua do real work, each redirected to a heap of its own. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <sqlite3.h>
#include <string.h>
#include <zlib.h>

#include "testing.h"
#include "vtheap.h"

static size_t live_blocks(vth_allocator *heap) {
    vth_stats stats = VTH_STATS_INIT;
    CHECK(vth_get_stats(heap, &stats) == VTH_OK);
    return stats.live_blocks;
}

static vth_allocator *redirected(const void *inside, size_t capacity) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.capacity = capacity;
    vth_allocator *heap;
    CHECK(vth_heap_new(&options, &heap) == VTH_OK && vth_redirect(inside, heap) == VTH_OK);
    return heap;
}

static void use_zlib(void) {
    static unsigned char text[100000], packed[100000], unpacked[100000];
    for (size_t index = 0; index < sizeof text; index++) text[index] = (unsigned char)(index * index % 61);
    vth_allocator *heap = redirected(zlibVersion(), 0);
    z_stream stream = {.next_in = text, .avail_in = sizeof text, .next_out = packed, .avail_out = sizeof packed};
    CHECK(deflateInit(&stream, 9) == Z_OK && live_blocks(heap) > 0);
    CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    uLongf size = sizeof unpacked;
    CHECK(uncompress(unpacked, &size, packed, stream.total_out) == Z_OK && !memcmp(text, unpacked, sizeof text));
    CHECK(live_blocks(heap) == 0);
}

/* The database is opened first, so it has blocks of both allocators. */
static void use_sqlite(void) {
    sqlite3 *database;
    CHECK(sqlite3_open(":memory:", &database) == SQLITE_OK);
    vth_allocator *heap = redirected(sqlite3_libversion(), 16 << 20);
    const char *fill = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 20000)"
                       "select i, hex(i * i) as text from n; create index by_text on t(text)";
    CHECK(sqlite3_exec(database, fill, NULL, NULL, NULL) == SQLITE_OK && live_blocks(heap) > 100);
    CHECK(sqlite3_exec(database, "select randomblob(20000000)", NULL, NULL, NULL) == SQLITE_NOMEM);
    char **rows;
    CHECK(sqlite3_get_table(database, "select sum(i) from t", &rows, NULL, NULL, NULL) == SQLITE_OK);
    CHECK(!strcmp(rows[1], "200010000"));
    sqlite3_free_table(rows);
    CHECK(sqlite3_close(database) == SQLITE_OK && sqlite3_shutdown() == SQLITE_OK && live_blocks(heap) == 0);
}

static void use_lua(void) {
    vth_allocator *heap = redirected(lua_typename(NULL, LUA_TNIL), 16 << 20);
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    CHECK(luaL_dostring(lua, "t = {} for i = 1, 20000 do t[i] = 'item ' .. i end return #table.concat(t)") == LUA_OK);
    CHECK(lua_tointeger(lua, -1) == 188894 && live_blocks(heap) > 20000);
    CHECK(luaL_loadstring(lua, "while true do t = {t} end") == LUA_OK && lua_pcall(lua, 0, 0, 0) == LUA_ERRMEM);
    lua_close(lua);
    CHECK(live_blocks(heap) == 0);
}

int main(void) {
    use_zlib();
    use_sqlite();
    use_lua();
}

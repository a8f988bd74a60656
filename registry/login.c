#include "registry/login.h"

#include <string.h>
#include <strings.h>

#include "artifacts/client.h"
#include "registry/credentials.h"

enum { TOKEN_LIMIT_BYTES = 1 << 20, SILENCE_SECONDS = 30 };

// The value of KEY=VALUE or KEY="VALUE" among a challenge's parameters; NULL if there is none.
static const char *challenge_value(Arena *arena, const char *rest, const char *key) {
    while (*(rest += strspn(rest, " \t,"))) {
        size_t length = strcspn(rest, "= \t,");
        bool is_wanted = length == strlen(key) && strncasecmp(rest, key, length) == 0;
        rest += length + strspn(rest + length, " \t");
        if (*rest != '=') {
            continue;
        }
        rest += 1 + strspn(rest + 1, " \t");
        bool is_quoted = *rest == '"';
        rest += is_quoted;
        char *value = NEW_ARRAY(arena, char, strlen(rest) + 1);
        for (char *end = value; *rest && !strchr(is_quoted ? "\"" : " \t,", *rest);) {
            rest += is_quoted && rest[0] == '\\' && rest[1];
            *end++ = *rest++;
        }
        rest += is_quoted && *rest;
        if (is_wanted) {
            return value;
        }
    }
    return NULL;
}

// The parameters of the challenge of that scheme; NULL if the registry does not offer it.
static const char *find_challenge(Arena *arena, const Web *web, const char *scheme) {
    const char *header = NULL;
    for (int i = 0; (header = web_header(web, "WWW-Authenticate", i)); i++) {
        if (strncasecmp(header, scheme, strlen(scheme)) == 0) {
            return arena_format(arena, "%s", header + strlen(scheme));
        }
    }
    return NULL;
}

Status login_explain_refusal(const Login *login, const char *said, Error *error) {
    SCOPED(Arena) arena = {0};
    const RegistryAddress *address = login->address;
    Credentials found;
    TRY(credentials_find(address->host, &arena, &found, error));
    const char *action = login->writes ? "push to" : "pull from";
    if (found.basic || found.refresh_token || found.bearer) {
        return FAIL(error, STATUS_UNAUTHORIZED, "%s refused the credentials in %s to %s %s: %s",
                    address->host, found.file, action, address->repository, said);
    }
    return FAIL(error, STATUS_UNAUTHORIZED,
                "%s needs credentials to %s %s, and %s has none for it: run `docker login %s`",
                address->host, action, address->repository, found.file, address->host);
}

// The password goes there, and the registry chooses the place.
static Status locate_service(const Login *login, const char *challenge, Arena *arena, Url *service,
                             Error *error) {
    const char *realm = challenge_value(arena, challenge, "realm");
    if (url_parse(arena, NULL, realm ? realm : "", service, error) != STATUS_OK) {
        return error_prefix(error, "%s names no token service", login->address->host);
    }
    return service->is_secure || (service->is_loopback && login->registry->is_loopback)
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "%s names the token service %s, which would get the credentials unencrypted",
                      login->address->host, service->origin);
}

// A refresh token goes in the form of a POST, as OAuth 2 has it, and all else in a GET's query.
static void describe_wish(const Login *login, const char *challenge, const char *refresh_token,
                          Arena *arena, Buffer *query) {
    const char *service = challenge_value(arena, challenge, "service");
    if (service) {
        client_add_query(query, "service", service);
    }
    const char *own = arena_format(arena, "repository:%s:%s", login->address->repository,
                                   login->writes ? "pull,push" : "pull");
    const char *asked = challenge_value(arena, challenge, "scope");
    bool adds = asked && strncmp(asked, own, (size_t)(strrchr(own, ':') + 1 - own)) != 0;
    if (refresh_token) {
        client_add_query(query, "scope", adds ? arena_format(arena, "%s %s", own, asked) : own);
        client_add_query(query, "grant_type", "refresh_token");
        client_add_query(query, "refresh_token", refresh_token);
        client_add_query(query, "client_id", "croft");
        return;
    }
    client_add_query(query, "scope", own);
    if (adds) {
        client_add_query(query, "scope", asked);
    }
}

static Status fetch_token(const Login *login, Web *web, const char *challenge,
                          const Credentials *credentials, Arena *arena, const char **token,
                          Error *error) {
    Url service;
    TRY(locate_service(login, challenge, arena, &service, error));
    SCOPED(Buffer) query = {0};
    buffer_format(&query, "%s", credentials->refresh_token ? "" : service.url);
    describe_wish(login, challenge, credentials->refresh_token, arena, &query);
    TRY(buffer_status(&query, error));
    WebRequest request = {"GET", buffer_text(&query), credentials->basic};
    if (credentials->refresh_token) {
        request =
            (WebRequest){"POST", service.url, .content_type = "application/x-www-form-urlencoded",
                         .sent = bytes_of_text(buffer_text(&query) + strlen("?"))};
    }
    request.limit_bytes = TOKEN_LIMIT_BYTES;
    request.patience_seconds = login->patience_seconds;
    request.silence_seconds = SILENCE_SECONDS;
    SCOPED(Buffer) reply = {0};
    long code = 0;
    TRY(web_request(web, &request, &reply, &code, error));
    const char *said = arena_format(arena, "its token service answered HTTP %ld", code);
    if (code == 400 || code == 401 || code == 403) {
        return login_explain_refusal(login, said, error);
    }
    SCOPED(Json) json = code == 200 ? json_loads(buffer_text(&reply), 0, NULL) : NULL;
    const char *text = json_string_value(json_object_get(json, "token"));
    text = text && text[0] ? text : json_string_value(json_object_get(json, "access_token"));
    *token = text ? arena_format(arena, "%s", text) : NULL;
    return text ? STATUS_OK
                : FAIL(error, STATUS_FAILED, "%s gave no token: %s", login->address->host, said);
}

Status login_answer(const Login *login, Web *web, Buffer *authorization, Error *error) {
    SCOPED(Arena) arena = {0};
    const char *challenge = find_challenge(&arena, web, "Bearer");
    bool takes_password = find_challenge(&arena, web, "Basic") != NULL;
    Credentials credentials;
    TRY(credentials_find(login->address->host, &arena, &credentials, error));
    buffer_clear(authorization);
    if (!challenge) {
        buffer_format(authorization, "%s", credentials.basic ? credentials.basic : "");
        return takes_password && credentials.basic
                   ? buffer_status(authorization, error)
                   : login_explain_refusal(login, "it does not accept that kind of credentials",
                                           error);
    }
    const char *token = credentials.bearer;
    TRY(token ? STATUS_OK
              : fetch_token(login, web, challenge, &credentials, &arena, &token, error));
    if (strpbrk(token, "\r\n")) {
        return FAIL(error, STATUS_FAILED, "the token for %s holds a line break",
                    login->address->host);
    }
    buffer_format(authorization, "Bearer %s", token);
    return buffer_status(authorization, error);
}
